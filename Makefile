# Needs Python 3.11 or newer, or uv. It installs nothing outside this folder and mpi-matrix's cache.
# Keep to what GNU make 3.81 knows, which is the one on a Mac.
PYTHON ?= python3 python3.15 python3.14 python3.13 python3.12 python3.11
ARGS ?=

PATH_IF_NEW := import sys; assert sys.version_info >= (3, 11); print(sys.executable)
FOUND_PYTHON := $(shell for each in $(PYTHON); do "$$each" -I -c '$(PATH_IF_NEW)' 2> /dev/null && break; done)
ifneq ($(FOUND_PYTHON),)
export UV_PYTHON := $(FOUND_PYTHON)
export UV_PYTHON_DOWNLOADS := never
else ifeq ($(origin PYTHON),file)
# uv fetches a Python.
export UV_PYTHON_INSTALL_DIR := $(CURDIR)/.tools/python
else
$(error mpi-matrix needs Python 3.11 or newer, and PYTHON=$(PYTHON) is not one)
endif
export UV_CACHE_DIR := $(CURDIR)/.tools/cache
UV := .tools/bin/uv
RUN := $(UV) run --quiet --frozen --no-default-groups

.PHONY: matrix matrix-full format lint check test test-all test-hosts bench wheel locks

matrix: $(UV)
	$(RUN) mpi-matrix run $(ARGS)

matrix-full: $(UV)
	$(RUN) mpi-matrix run --grid repro/matrix-full.toml $(ARGS)

format lint: $(UV)
	$(RUN) --group tox tox run -e $@

check: $(UV)
	$(RUN) --group tox tox run -e lint,unit -- $(ARGS)

test: $(UV)
	$(RUN) --group tox tox run -e lint,test -- $(ARGS)

test-all: $(UV)
	$(RUN) --group tox tox run -e lint,test-all -- $(ARGS) $(if $(PART),--part=$(PART),--cov)

test-hosts: $(UV)
	$(RUN) --group tox tox run -e test-hosts -- $(ARGS)

bench: $(UV)
	$(RUN) --group bench python -m benchmarks.speed $(ARGS)

wheel: $(UV)
	$(UV) build --quiet --wheel --out-dir dist

locks: $(UV)
	$(RUN) python -m ci.refresh_locks $(ARGS)

$(UV):
	@sh ci/install-uv $@ "$(FOUND_PYTHON)"
