# Installing, packages and images. Included by the Makefile.

PREFIX ?= /usr/local
ZSH_COMPLETIONS ?= $(PREFIX)/share/zsh/site-functions
VERSION := $(shell sed -n 's/.*SANDPIT_VERSION "\(.*\)"/\1/p' src/base/version.h)

# The build image of the manager, and the base image of the sandbox images.
GCC_BASE ?= gcc:16
NODE_BASE ?= node:lts-slim
IMAGES := manager chart browser

# Each name is the `sandpit` command that prints the file, with a dash for the space.
GENERATED := manual completion-bash completion-fish completion-zsh
DESTINATION.manual = $(PREFIX)/share/man/man1/sandpit.1
DESTINATION.completion-bash = $(PREFIX)/share/bash-completion/completions/sandpit
DESTINATION.completion-fish = $(PREFIX)/share/fish/vendor_completions.d/sandpit.fish
DESTINATION.completion-zsh = $(ZSH_COMPLETIONS)/_sandpit

.PHONY: install uninstall deb npm images $(IMAGES:%=image-%) test-packages test-images test-cluster

install: $(BUILD)/sandpit
	install -D -m 755 $< "$(DESTDIR)$(PREFIX)/bin/sandpit"
	set -e; $(foreach file,$(GENERATED),text=$$($< $(subst -, ,$(file))); printf '%s\n' "$$text" | \
		install -D -m 644 /dev/stdin "$(DESTDIR)$(DESTINATION.$(file))";)

uninstall:
	$(RM) "$(DESTDIR)$(PREFIX)/bin/sandpit" $(foreach file,$(GENERATED),"$(DESTDIR)$(DESTINATION.$(file))")

deb: $(BUILD)/sandpit
	images/packages/debian/build $(VERSION) $(BUILD)

# Unlike a RUNPATH, an RPATH also applies to the libraries' own dependencies.
$(BUILD)/sandpit-relocatable: $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -s -Wl,--disable-new-dtags,-rpath,'$$ORIGIN/../lib' -o $@ $^ $(LDLIBS)

npm: $(BUILD)/sandpit-relocatable
	images/packages/npm/build $(VERSION) $(BUILD)

images: $(IMAGES:%=image-%)

image-manager:
	docker build $(DOCKER_BUILD_FLAGS) --build-arg BASE=$(GCC_BASE) -t sandpit-manager$(IMAGE_TAG:%=:%) \
		-f images/manager/Dockerfile .

image-chart image-browser: image-%:
	docker build $(DOCKER_BUILD_FLAGS) --build-arg BASE=$(NODE_BASE) -t sandpit-$*$(IMAGE_TAG:%=:%) images/$*

test-packages test-images test-cluster: test-%:
	tests/system/deploy/run $*
