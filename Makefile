# Shortcuts around CMake. On Debian and Ubuntu, each first installs the packages that it lacks.

BUILD_DIR ?= build
CMAKE_FLAGS ?=
CTEST_FLAGS ?=
BENCH_FLAGS ?=
JOBS ?= $(shell nproc)

BUILD_PACKAGES := gcc libc6-dev cmake pkg-config liburing-dev libaio-dev libxxhash-dev libinih-dev \
	libcsv-dev zlib1g-dev libjansson-dev libnanopb-dev
TEST_PACKAGES := $(BUILD_PACKAGES) g++ libcmocka-dev locales python3-venv
ifeq ($(shell uname -m),x86_64)
TEST_PACKAGES += gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
endif
PEER_PACKAGES := g++ libabsl-dev librocksdb-dev
LINT_PACKAGES := clang-format clang-tidy shellcheck

# Debian has no ruff or safetensors, so they come from PyPI, into the build folder.
# $(call pip_install,TITLE,ARGUMENTS)
TOOLS = $(abspath $(BUILD_DIR))/tools
pip_install = { test -x "$(TOOLS)/bin/pip" || python3 -m venv "$(TOOLS)"; } && \
	scripts/quietly "Installing $(1)" "$(TOOLS)/bin/pip" install $(2)
install_ruff = $(call pip_install,ruff,ruff==0.17.8)

# $(call configure,TESTS,BENCH) and $(call build,TARGET)
configure = scripts/quietly "Configuring $(BUILD_DIR)" \
	cmake -S . -B "$(BUILD_DIR)" -DSTEPWELL_TESTS=$(1) -DSTEPWELL_BENCH=$(2) $(CMAKE_FLAGS)
build = scripts/quietly "Building $(1)" \
	cmake --build "$(BUILD_DIR)" --parallel $(JOBS) --target $(1)

.PHONY: all demo test bench lint format
.NOTPARALLEL:
.SILENT:

all:
	scripts/install-packages $(BUILD_PACKAGES)
	$(call configure,OFF,OFF)
	$(call build,all)

demo: all
	scripts/demo "$(BUILD_DIR)/stepwell"

test:
	scripts/install-packages $(TEST_PACKAGES)
	$(call pip_install,safetensors,-r tests/checkpoint/format/requirements.txt)
	$(call configure,ON,OFF)
	$(call build,all)
	cd "$(BUILD_DIR)" && ctest --parallel $(JOBS) --output-on-failure --no-tests=error $(CTEST_FLAGS)

bench:
	scripts/install-packages $(BUILD_PACKAGES) $(PEER_PACKAGES) fio
	$(call configure,OFF,ON)
	$(call build,stepwell-bench)
	"$(BUILD_DIR)/bench/stepwell-bench" $(BENCH_FLAGS)

lint:
	scripts/install-packages $(TEST_PACKAGES) $(PEER_PACKAGES) $(LINT_PACKAGES)
	$(install_ruff)
	$(call pip_install,mypy,mypy==2.5.0 -r tests/checkpoint/format/requirements.txt)
	$(call configure,ON,ON)
	PATH="$(TOOLS)/bin:$$PATH" scripts/lint "$(BUILD_DIR)" $(JOBS)

format:
	scripts/install-packages clang-format python3-venv
	$(install_ruff)
	scripts/list-code | xargs clang-format -i
	scripts/list-code py | xargs "$(TOOLS)/bin/ruff" format --no-cache
