# make run      set up, build and generate text (BINDING=pybind, PROMPT="...")
# make test     set up, build both bindings, test each, and compare them
# make soak     100,000 requests with aborts, timeouts and preemption, under each binding
# make asan     test the core and both bindings under AddressSanitizer and UBSan
# make tsan     test the executor and both bindings under ThreadSanitizer
# make lint     ruff, mypy, clang-format and clang-tidy
# make format   apply ruff's and clang-format's changes
# make stubs    regenerate the type stubs after a change to the bindings
#
# VENV= (empty) uses $(PYTHON) as it is and installs nothing into it.

PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
BINDING ?= $(or $(TWINLLM_BINDING_TYPE),nanobind)
PROMPT = In one sentence, what is a language model?
PYTEST_ARGS ?=
SOAK_REQUESTS ?= 100000

BINDINGS := nanobind pybind
override BINDING := $(BINDING:pybind11=pybind)
ifeq ($(filter $(BINDING),$(BINDINGS)),)
$(error BINDING is '$(BINDING)'; the choices are nanobind and pybind (or pybind11))
endif

CPP_FILES = $(shell find src -name '*.h' -o -name '*.cpp' -o -name '*.cuh' -o -name '*.cu')
JOBS := $(shell nproc)

ifneq ($(VENV),)
export PATH := $(abspath $(VENV))/bin:$(PATH)
python := $(abspath $(VENV))/bin/python
needs = $(VENV)/.has-$(1)
else
python := $(PYTHON)
endif

# Runs Python on the build of one binding.
python_with = PYTHONPATH=$(abspath build/site/$(1))$${PYTHONPATH:+:$$PYTHONPATH} $(python)
# Builds binding $(1) into build/site/$(2), by way of the folder build/$(3), with pip's options $(4).
install = rm -rf build/site/$(2) && CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(python) -m pip install . \
    --verbose --no-build-isolation --no-deps --target build/site/$(2) -C build-dir=build/$(3) \
    -C cmake.define.BINDING_TYPE=$(1) $(4)

.PHONY: run test test-install parity same-tests stubs lint lint-python lint-format lint-cpp format clean
.PHONY: $(BINDINGS:%=build-%) $(BINDINGS:%=test-%)
# The two bindings share one build folder, so that the core is compiled once.
.NOTPARALLEL:

run: export prompt := $(value PROMPT)
run: build-$(BINDING)
	$(call python_with,$(BINDING)) -m twinllm generate --chat --temperature 0 -- "$$prompt"

test: $(BINDINGS:%=test-%) same-tests parity test-install

$(BINDINGS:%=build-%): build-%: $(call needs,run)
	$(call install,$*,$*,cmake)

$(BINDINGS:%=test-%): test-%: $(call needs,test) build-%
	TWINLLM_EXPECTED_BINDING=$* $(call python_with,$*) -m pytest \
	    --junitxml=build/reports/$*.xml $(PYTEST_ARGS)

same-tests:
	$(PYTHON) tools/compare_test_runs.py $(BINDINGS:%=build/reports/%.xml)

parity: $(call needs,test) $(BINDINGS:%=build-%)
	TWINLLM_OTHER_BUILD=build/site/pybind $(call python_with,nanobind) -m pytest \
	    tests/bindings/test_both_builds.py
	$(call python_with,nanobind) -m twinllm parity build/site/pybind build/site/nanobind \
	    --module twinllm.bindings --calls tests/bindings/parity_calls.py \
	    --allow tests/bindings/parity_allow.txt --junit build/reports/parity.xml

test-install: $(call needs,test) build-$(BINDING)
	SKBUILD_BUILD_DIR=build/cmake $(call python_with,$(BINDING)) -m pytest tests/test_readme_install.py

include tests/stress.mk

stubs: build-$(BINDING)
	$(call python_with,$(BINDING)) tools/generate_stubs.py python/twinllm/bindings

lint: lint-python lint-format lint-cpp

lint-python: $(call needs,lint)
	$(python) -m ruff check .
	$(python) -m ruff format --check .
	$(python) -m mypy

lint-format: $(call needs,lint)
	@clang-format --dry-run --Werror $(CPP_FILES)

# clang-tidy reads the flags of a CPU-only build; each binding's tree needs its own.
lint-cpp: $(call needs,lint)
	for binding in $(BINDINGS); do \
	    cmake -S . -B build/lint/$$binding --log-level=WARNING -DBINDING_TYPE=$$binding \
	        -DCUDA_ARCHITECTURES=none -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
	        -DPython_EXECUTABLE="$$(command -v $(python))" || exit; \
	done
	clang-tidy --quiet -p build/lint/pybind src/bindings_pybind/module.cpp
	sed -n 's|.*"file": "\($(CURDIR)/src/.*\)".*|\1|p' build/lint/nanobind/compile_commands.json \
	    | xargs -d '\n' -n 1 -P $(JOBS) clang-tidy --quiet -p build/lint/nanobind

format: $(call needs,lint)
	$(python) -m ruff check --fix-only .
	$(python) -m ruff format .
	@clang-format -i $(CPP_FILES)

clean:
	rm -rf build

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-test: extras := test
$(VENV)/.has-lint: extras := lint
$(VENV)/.has-%: pyproject.toml | $(VENV)/bin/python
	$(python) tools/list_requirements.py $(extras) > $@.txt
	$(python) -m pip install --quiet 'pip>=23.1' cmake ninja '$(TORCH)' -r $@.txt
	touch $@
