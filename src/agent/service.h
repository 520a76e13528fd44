/*
 * A service's status and the tail of its output are stored in a file. Any agent in the container
 * can read them, even after the service or the manager that started it has exited.
 */
#pragma once

#include "wire/protocol.h"

typedef struct ServiceFile ServiceFile;

/* These four are for the service's supervisor. Returns null with errno set. */
ServiceFile *service_register(uint16_t port, const char *description, size_t length);
void service_append_log(ServiceFile *service, const char *bytes, size_t length);
void service_set_limits(ServiceFile *service, uint32_t limits);
void service_set_exit_status(ServiceFile *service, const ExitStatus *status);

bool service_is_running(uint16_t port);
bool service_is_any_running(void);
