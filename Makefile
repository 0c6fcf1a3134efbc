# Shortcuts around CMake. On Debian and Ubuntu, each first installs the packages that it lacks.
#
#   make              builds the libraries and the command
#   make demo         trains a table of over ten times its memory budget
#   make test         runs the tests; test-c and test-python each run half
#   make soak         runs the reliability tests' long forms
#   make coverage     counts the lines that the C tests run
#   make bench        measures Stepwell and its peers; bench-docs puts the results in the manual
#   make api          rewrites the reference and the man page, and records new public names
#   make lint         runs the linters
#   make format       formats the code
#   make dist         builds the last commit's sdist and wheel, to publish

BUILD_DIR ?= build
VENV ?= $(BUILD_DIR)/venv
# The benchmark's peers have an environment of their own.
BENCH_VENV ?= $(BUILD_DIR)/bench-venv
DIST_VENV ?= $(BUILD_DIR)/dist-venv
TEST_TARGET ?= all
CMAKE_FLAGS ?=
CTEST_FLAGS ?=
PYTEST_FLAGS ?=
BENCH_FLAGS ?=
# Of `make soak`; scripts/soak lists them.
PARTS ?=
JOBS ?= $(shell nproc)
MAKEFLAGS += --no-print-directory

BUILD_PACKAGES := gcc libc6-dev cmake pkg-config liburing-dev libaio-dev libxxhash-dev libinih-dev \
	libcsv-dev zlib1g-dev libjansson-dev libnanopb-dev libffi-dev
TEST_PACKAGES := $(BUILD_PACKAGES) g++ abigail-tools libcmocka-dev locales mandoc python3-venv
ifeq ($(shell uname -m),x86_64)
TEST_PACKAGES += gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
endif
PEER_PACKAGES := g++ libabsl-dev liblmdb-dev librocksdb-dev
SANITIZER_PACKAGES := clang libclang-rt-dev lld
LINT_PACKAGES := clang-format clang-tidy patch shellcheck

# $(call configure,TESTS,BENCH) and $(call build,TARGET)
configure = scripts/quietly "Configuring $(BUILD_DIR)" \
	cmake -S . -B "$(BUILD_DIR)" -DSTEPWELL_TESTS=$(1) -DSTEPWELL_BENCH=$(2) \
	-DSTEPWELL_TEST_PYTHON="$(abspath $(VENV))/bin/python" $(CMAKE_FLAGS)
build = scripts/quietly "Building $(1)" \
	cmake --build "$(BUILD_DIR)" --parallel $(JOBS) --target $(1)

# $(call install_wheel,ENVIRONMENT). It keeps its build folder, so only changed files are compiled.
install_wheel = scripts/quietly "Building and installing the wheel" \
	"$(1)/bin/uv" pip install --python "$(1)/bin/python" --no-build-isolation --no-cache --no-deps \
	--reinstall --config-setting build-dir="$(abspath $(1))/wheel-build" .

# $(call byte_code,ENVIRONMENT). Many interpreters start, and without it each compiles PyTorch anew.
byte_code = PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX="$(abspath $(1))/byte-code"

.PHONY: all demo test test-c test-python soak coverage bench bench-docs api lint format dist
# Steps of those.
.PHONY: test-packages test-environment test-programs test-wheel run-ctest run-pytest
.PHONY: sanitizer-packages bench-program bench-environment lint-tools
.NOTPARALLEL:
.SILENT:

all:
	scripts/install-packages $(BUILD_PACKAGES)
	$(call configure,OFF,OFF)
	$(call build,all)

demo: all
	scripts/demo "$(BUILD_DIR)/stepwell"

test: test-packages
	scripts/side-by-side "$(MAKE) test-programs" "$(MAKE) test-environment"
	scripts/side-by-side "$(MAKE) run-ctest" "$(MAKE) test-wheel run-pytest"

test-c: test-packages test-environment test-programs run-ctest

test-python: test-packages all test-wheel run-pytest

test-packages:
	scripts/install-packages $(TEST_PACKAGES)

test-environment:
	scripts/make-environment "$(VENV)" requirements/test.txt

test-programs:
	$(call configure,ON,OFF)
	$(call build,$(TEST_TARGET))

test-wheel: test-environment
	$(call install_wheel,$(VENV))

run-ctest:
	cd "$(BUILD_DIR)" && ctest --parallel $(JOBS) --output-on-failure --no-tests=error $(CTEST_FLAGS)

run-pytest:
	STEPWELL_BUILD_DIR="$(abspath $(BUILD_DIR))" $(call byte_code,$(VENV)) \
		"$(VENV)/bin/pytest" $(PYTEST_FLAGS)

sanitizer-packages:
	scripts/install-packages $(SANITIZER_PACKAGES)

soak: test-packages sanitizer-packages
	scripts/install-packages git patch rsync
	VENV="$(abspath $(VENV))" scripts/soak "$(BUILD_DIR)/soak" $(PARTS)

coverage: test-packages test-environment
	scripts/install-packages gcovr
	VENV="$(abspath $(VENV))" scripts/coverage "$(BUILD_DIR)/coverage"

bench:
	scripts/install-packages $(BUILD_PACKAGES) $(PEER_PACKAGES) python3-venv python3-dev fio
	scripts/side-by-side "$(MAKE) bench-program" "$(MAKE) bench-environment"
	STEPWELL_BUILD_DIR="$(abspath $(BUILD_DIR))" $(call byte_code,$(BENCH_VENV)) \
		"$(BENCH_VENV)/bin/python" bench/python/main.py $(BENCH_FLAGS)

bench-program:
	$(call configure,OFF,ON)
	$(call build,all)

bench-environment:
	scripts/make-environment "$(BENCH_VENV)" requirements/bench.txt
	$(call install_wheel,$(BENCH_VENV))

bench-docs:
	scripts/make-environment "$(BENCH_VENV)" requirements/bench.txt
	"$(BENCH_VENV)/bin/python" bench/python/charts.py docs/performance/results.json docs/performance
	"$(BENCH_VENV)/bin/python" bench/python/pages.py docs/performance/results.json \
		docs/performance.md

api: test-packages all test-wheel
	scripts/api/abi "$(BUILD_DIR)/src/libstepwell.so" record
	"$(VENV)/bin/python" scripts/api/surface.py "$(BUILD_DIR)" record
	"$(VENV)/bin/python" scripts/api/reference.py "$(BUILD_DIR)" docs/reference
	scripts/generate-man "$(BUILD_DIR)/stepwell" >man/stepwell.1

lint-tools:
	scripts/install-packages $(TEST_PACKAGES) $(PEER_PACKAGES) $(LINT_PACKAGES)
	scripts/make-environment "$(VENV)" requirements/lint.txt

lint: lint-tools
	$(call configure,ON,ON)
	PATH="$(abspath $(VENV))/bin:$$PATH" scripts/lint "$(BUILD_DIR)" $(JOBS)

format:
	scripts/install-packages clang-format python3-venv
	scripts/make-environment "$(VENV)" requirements/format.txt
	scripts/list-code | xargs clang-format -i
	"$(VENV)/bin/ruff" format --no-cache

dist:
	scripts/install-packages $(BUILD_PACKAGES) git python3-venv
	scripts/make-environment "$(DIST_VENV)" requirements/dist.txt
	PATH="$(abspath $(DIST_VENV))/bin:$$PATH" scripts/make-dist dist
