# `make` builds build/sandpit. The other targets are listed in docs/development.md.

BUILD ?= build
CFLAGS ?= -O2 -g -D_FORTIFY_SOURCE=2 -fstack-protector-strong
SANITIZE ?=

MIN_GCC_VERSION := 16
ifneq ($(shell test "$$($(CC) -dumpversion | cut -d. -f1)" -ge $(MIN_GCC_VERSION) && echo ok),ok)
$(error Sandpit needs GCC $(MIN_GCC_VERSION) or later, but CC=$(CC) is version \
	"$(shell $(CC) -dumpversion)". Install it, and run make with CC=gcc-$(MIN_GCC_VERSION))
endif

LIBRARIES := glib-2.0 jansson libuv
WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wmissing-prototypes -Wvla \
	-Wno-missing-field-initializers
COMMON := -std=gnu23 -D_GNU_SOURCE -Isrc $(WARNINGS) \
	$(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(LIBRARIES) libcurl libarchive))

# Start-up time dominates a short command. libarchive's tar code is linked statically, which avoids
# loading its XML and ICU libraries, and libcurl is loaded on first use (src/http/libcurl.h).
ARCHIVE := -Wl,--gc-sections -l:libarchive.a -l:libz.a
LDLIBS := $(shell pkg-config --libs $(LIBRARIES)) $(ARCHIVE) -lm

SOURCES := $(filter-out src/agent/% src/preload/%,$(wildcard src/*/*.c src/*/*/*.c))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o) $(BUILD)/assets.o
AGENT_OBJECTS := $(patsubst %.c,build/static/%.o,$(wildcard src/agent/*.c src/wire/*.c src/fs/*.c))
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*.c)) $(BUILD)/tests/fuzz/quick
FUZZ_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/fuzz/lib/*.c tests/fuzz/targets/*.c))

# The files in every container's /.sandpit, as NAME=FILE.
SCRIPTS := $(sort $(shell find images/runtime images/isolate images/checker \
	-name node_modules -prune -o -type f -print))
ASSETS := agent=build/agent preload.so=build/preload.so \
	$(foreach file,$(SCRIPTS),$(file:images/%=%)=$(file))

.PHONY: all asan unit unit-programs test test-limits test-faults test-engines soak fuzz bench
.PHONY: clean print-cflags
.SECONDARY:

all: $(BUILD)/sandpit

$(BUILD)/sandpit: $(OBJECTS)
	$(CC) $(CFLAGS) $(SANITIZE) $(LDFLAGS) -o $@ $^ $(LDLIBS)

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(COMMON) $(CFLAGS) $(SANITIZE) -MMD -MP -c -o $@ $<

# The agent and the preload library run in any image, so they link to none of its libraries.
build/static/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(COMMON) $(CFLAGS) -MMD -MP -c -o $@ $<

build/agent: $(AGENT_OBJECTS)
	$(CC) -static -s -pthread -o $@ $^ $(ARCHIVE)

build/preload.so: $(wildcard src/preload/*.[ch] src/wire/*.h)
	@mkdir -p $(@D)
	$(CC) $(COMMON) -O2 -U_FORTIFY_SOURCE -fno-stack-protector -fPIC -shared -nostdlib -s \
		-o $@ $(filter %.c,$^)

$(BUILD)/assets.o: images/embed build/agent build/preload.so $(SCRIPTS)
	@mkdir -p $(@D)
	images/embed $(ASSETS) | $(CC) $(COMMON) --embed-dir=. -x c -c -o $@ -

asan: build/agent build/preload.so
	$(MAKE) BUILD=build/asan CFLAGS='-O1 -g -fno-omit-frame-pointer' \
		SANITIZE='-fsanitize=address,undefined -fno-sanitize-recover=all' $(or $(GOAL),all)

$(BUILD)/libsandpit.a: $(filter-out %/cli/main.o,$(OBJECTS))
	$(RM) $@
	$(AR) qcs $@ $^

$(BUILD)/tests/unit/%: $(BUILD)/tests/unit/%.o $(BUILD)/libsandpit.a
	$(CC) $(CFLAGS) $(SANITIZE) $(LDFLAGS) -o $@ $^ $(LDLIBS)

$(BUILD)/tests/fuzz/%: $(BUILD)/tests/fuzz/%.o $(FUZZ_OBJECTS) $(BUILD)/libsandpit.a
	$(CC) $(CFLAGS) $(SANITIZE) $(LDFLAGS) -o $@ $^ $(FUZZ_ENGINE) $(LDLIBS)

unit-programs: $(UNIT_TESTS)

unit: $(UNIT_TESTS)
	set -e; for test in $^; do $$test; done

test: all unit
	SANDPIT_BIN=$(abspath $(BUILD)/sandpit) tests/setup/with-node tests/e2e/run $(ONLY)

test-limits: all
	SANDPIT_BIN=$(abspath $(BUILD)/sandpit) ONLY='$(ONLY)' tests/setup/with-engine --tests \
		tests/setup/with-node tests/e2e/run limits-table $(addprefix ../system/limits/,slow timeouts many-tokens)

# A build of Sandpit that cancels a call at a chosen wait.
$(BUILD)/sandpit-cancel-injector: $(OBJECTS) $(BUILD)/tests/system/faults/cancel-injector.o
	$(CC) $(CFLAGS) $(SANITIZE) $(LDFLAGS) -o $@ $^ $(LDLIBS) \
		$(patsubst %,-Xlinker --wrap=%,tools_call fiber_spawn fiber_suspend \
			$(patsubst %,handle_%_command,run up exec cp eval ls))

test-faults: all $(BUILD)/sandpit-cancel-injector
	tests/setup/packages bindfs:bindfs exfat-fuse:mount.exfat-fuse exfatprogs:mkfs.exfat
	SANDPIT_BIN=$(abspath $(BUILD)/sandpit) JOBS=1 tests/setup/with-engine --tests \
		tests/setup/with-node tests/e2e/run \
		$(addprefix ../system/faults/,$(or $(ONLY),matrix engine idle workers store copy cancel))

test-engines: all
	tests/setup/packages openssh-client openssh-server openssl:openssl socat:socat iproute2:ip \
		docker.io:dockerd podman runc:runc runsc:runsc rootlesskit uidmap
	SANDPIT_BIN=$(abspath $(BUILD)/sandpit) JOBS=1 tests/setup/with-engine --tests \
		tests/setup/with-node tests/e2e/run \
		$(addprefix ../system/hosts/,$(or $(ONLY),tls ssh rootless runsc proxy))

soak: all
	SANDPIT_BIN=$(abspath $(BUILD)/sandpit) tests/setup/with-engine --tests \
		tests/setup/with-node node tests/system/soak/main.js $(MINUTES)

fuzz: build/agent build/preload.so
	tests/fuzz/run $(or $(SECONDS),600) $(ONLY)

bench: all
	tests/setup/with-node node tests/bench/main.js $(ONLY)

clean:
	$(RM) -r build

print-cflags:
	@echo $(COMMON)

include images/packages/packages.mk

-include $(OBJECTS:.o=.d) $(AGENT_OBJECTS:.o=.d) $(UNIT_TESTS:=.d) $(FUZZ_OBJECTS:.o=.d) \
	$(BUILD)/tests/system/faults/cancel-injector.d
