#pragma once

#define SANDPIT_VERSION "0.1.0"
