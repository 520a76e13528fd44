/* Generates help and the man page from the command table. */
#pragma once

#include "cli/args.h"

void help_print_overview();
void help_print_command(const Command *command);
