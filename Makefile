# The front door: `make help` lists the targets.

PROFILE ?= quick
RUNNER ?= venv
FLAVOR ?= cpu
# The lock has wheels for Python 3.11 to 3.13.
SUITABLE = -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2>/dev/null
PYTHON ?= $(firstword $(shell for name in python3 python3.11 python3.12 python3.13; do $$name $(SUITABLE) && echo $$name; done) python3)
VENV ?= .venv
ZENODO ?= https://sandbox.zenodo.org
DATA ?= $(patsubst %/.complete,%,$(wildcard downloads/.complete))
# A folder's name reaches the programs through the environment alone, and unexpanded, so it may hold anything.
override DATA := $(if $(filter file,$(origin DATA)),$(DATA),$(value DATA))
BUILDER ?= $(if $(filter podman,$(RUNNER)),podman,docker)
export BUILDER DATA FLAVOR

ifeq ($(RUNNER),venv)
READY := $(VENV)/bin/popgen
PY := $(VENV)/bin/python
POPGEN := $(PY) -m popgen
else
PY := docker/run $(RUNNER) python
POPGEN := docker/run $(RUNNER) popgen
endif
# Under make -j the runs share the cores, one each.
THREADS ?= $(if $(filter -j%,$(MAKEFLAGS)),1)
RUN_OPTIONS = $(if $(THREADS),--threads $(THREADS))

MAKEFLAGS += --no-builtin-rules
.DEFAULT_GOAL := help
.PHONY: help setup demo demo-er paper verify cost data slurm image sif archive upload adopt \
	test verification bench lint lock always

help:
	@awk '/^##@ /{print "\n" substr($$0, 5)} /^## /{print " " substr($$0, 3)}' Makefile

##@ Start here
## setup          Build .venv from the lock file, and compile; the other targets do so when needed
## demo           Infer a history, with no model, from the bundled 1000 Genomes excerpt
## demo-er        Forecast a simulated Evolve-and-Resequence experiment

setup: $(READY)

# The lock holds the build backend too, so the last step downloads nothing.
$(VENV)/bin/popgen: $(if $(filter .venv,$(VENV)),docker/requirements-dev.txt)
	@$(PYTHON) $(SUITABLE) || { echo "Error: the lock needs Python 3.11, 3.12 or 3.13; install one, or name it in PYTHON=" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(PY) -m pip install --quiet --require-hashes --no-deps -r docker/requirements-dev.txt || \
		{ echo "Error: the lock did not install; docs/cluster.md says what each platform needs" >&2; exit 1; }
	$(PY) -m pip install --quiet --no-index --no-deps --no-build-isolation -e .
	$(POPGEN) compile
	@touch $@

# Opens a page, if there is a desktop and a person at the terminal.
show = if [ -t 1 ] && { [ -n "$$DISPLAY$$WAYLAND_DISPLAY" ] || [ "$$(uname)" = Darwin ]; }; then \
	$(PYTHON) -c 'import pathlib, sys, webbrowser; webbrowser.open(pathlib.Path(sys.argv[1]).resolve().as_uri())' $(1) || true; fi

demo: $(READY)
	$(POPGEN) fit data/example/ceu_chr20.vcf.gz --mut 1.25e-8 --generation-time 29 --out results/demo --force \
		--set 'label=1000 Genomes CEU, 3 Mb of chromosome 20. This is a thousandth of the genome, so the band is wide.' $(RUN_OPTIONS)
	@$(call show,results/demo/report.html)

demo-er: $(READY)
	$(POPGEN) forecast specs/er/demo.yaml --out results/demo-er --force $(RUN_OPTIONS)
	@$(call show,results/demo-er/report.html)

##@ The papers' results, into paper/PROFILE/ (PROFILE=quick or paper; DATA=folder; see docs/reviewers.md)
## fig3 ... fig10, table2 ... table4              Wang et al.
## fig-s2 ... fig-s5, fig-s8, table-s8            Their supplement
## er-fig1, er-fig3, er-fig4, er-fig5             Siekiera et al.
## fig-methods, fig-intervals, er-methods         popgen's own methods beside theirs
## paper          All of them, and one page that shows them
## verify         Repeat some of the committed runs, and compare the numbers
## cost           Say what TARGETS="fig7 ..." would cost, and run nothing
## data           Download 1000 Genomes phase 3 into downloads/

# The rules for these goals come from specs/paper/. They are planned on every call, and make reads them again
# if they have changed.
GOALS := $(sort $(filter fig% table% er-% paper verify,$(MAKECMDGOALS)))
TARGETS ?= paper
ifdef GOALS
RULES := results/paper/rules/$(PROFILE)-$(firstword $(shell echo $(GOALS) | cksum)).mk
include $(RULES)
$(RULES): $(if $(MAKE_RESTARTS),,always) | $(READY)
	@$(POPGEN) paper plan --profile $(PROFILE) --rules $@ $(GOALS)
endif

cost: $(READY)
	@$(POPGEN) paper plan --profile $(PROFILE) $(TARGETS)

data: $(READY)
	$(POPGEN) paper download data/downloads.yaml --out downloads

##@ Containers and clusters (RUNNER=docker, podman or apptainer runs a target in the image; see docs/cluster.md)
## image          Build the Docker image (FLAVOR=cpu or cuda)
## sif            Build it, and convert it for Apptainer
## slurm          Submit TARGETS="fig7 ..." as job arrays, with the figures as dependent jobs

image:
	docker/build $(FLAVOR)

sif:
	docker/build $(FLAVOR) dist/popgen-$(FLAVOR).tar
	apptainer build --force $(SIF_OPTIONS) --build-arg archive=dist/popgen-$(FLAVOR).tar dist/popgen-$(FLAVOR).sif docker/popgen.def
	rm dist/popgen-$(FLAVOR).tar

slurm: $(READY)
	@command -v sbatch >/dev/null || { echo "Error: there is no sbatch here; run this on a Slurm cluster" >&2; exit 1; }
	@script=results/paper/slurm/submit-$$$$.sh; \
	$(POPGEN) paper plan --profile $(PROFILE) --slurm $$script $(TARGETS) && POPGEN='$(POPGEN)' bash $$script

##@ Releases (see docs/archive.md)
## archive        Pack source, specs, locks and results into dist/
## upload         Make a draft of that on Zenodo's sandbox, or on ZENODO=https://zenodo.org
## adopt          Replace the committed results with those of PROFILE=reference

archive: $(READY)
	$(POPGEN) paper archive

VERSION = $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
upload: archive
	$(POPGEN) paper upload --site $(ZENODO) $(if $(DRAFT),--draft $(DRAFT)) $(addprefix dist/popgen-$(VERSION).tar.,gz gz.sha256)

adopt: $(READY)
	$(POPGEN) paper adopt

##@ Development
## test           Run the quick tests
## verification   Run the long statistical checks, and those of the containers and Slurm
## bench          Time the fast paths beside their plain twins
## lint           Run ruff on all code and mypy on the source
## lock           Lock the dependencies again, with uv; versions stay unless pyproject.toml moves them

test: $(READY)
	$(PY) -m pytest

verification: $(READY)
	$(PY) -m pytest tests/verification

bench: $(READY)
	@set -e; for script in tests/benchmarks/bench_*.py; do echo "== $$script"; $(PY) $$script; done

lint: $(READY)
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy

UV ?= uv
COMPILE = $(UV) pip compile pyproject.toml --quiet --python-version 3.11 --generate-hashes --no-header --no-annotate \
	--extra dev --extra peers

lock:
	$(COMPILE) --universal -o docker/requirements-dev.txt
	$(COMPILE) --extra cuda --python-platform x86_64-manylinux_2_36 --constraint docker/requirements-dev.txt \
		-o docker/requirements-cuda.txt
