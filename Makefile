PYTHON ?= python3
BIN := .venv/bin
# The public images: DATA/<set>/<split>/<class>/, as docs/results.md describes.
DATA ?= ../shared/data
DEVICE ?= cpu
CHECKPOINTS ?= fast default accurate
# Where `check-image` builds, and more options for `buildah build`.
IMAGE_FOLDER ?= runs/image
IMAGE_OPTIONS ?=

.PHONY: install serve programs test lint check-batch check-cluster check-image heads results domains papers benchmark gpu gpu-encoder

install: .venv/.installed

serve: install
	$(BIN)/fewsight serve

programs: .venv/.installed-dev
	$(BIN)/python -m tests.programs
	$(BIN)/python -m compileall -q client core service training

test: programs
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-batch: programs
	$(BIN)/pytest tests/batch/check_nodes.py

check-cluster: programs
	$(BIN)/python -m tests.programs etcd kube-apiserver kube-controller-manager kubectl
	$(BIN)/pytest tests/deploy/check_cluster.py

check-image: programs
	$(BIN)/python -m tests.programs buildah
	PATH="$(CURDIR)/.venv/programs/bin:$$PATH" tests/deploy/build_image.sh $(IMAGE_FOLDER) \
	    --build-arg TORCH_CPU_INDEX='$(TORCH_CPU_INDEX)' --build-arg EXTRAS='heic video kuberay' $(IMAGE_OPTIONS)
	IMAGE_FOLDER=$(IMAGE_FOLDER) $(BIN)/pytest tests/deploy/check_image.py

heads: install
	for name in $(CHECKPOINTS); do \
	    $(BIN)/fewsight-train icrl $$name --data $(DATA) --device $(DEVICE) && \
	    $(BIN)/fewsight-train ipn $$name --data $(DATA) --device $(DEVICE) && \
	    $(BIN)/fewsight-train lone $$name --data $(DATA) --device $(DEVICE) && \
	    cp runs/$$name/lone.safetensors core/fewsight/checkpoints/$$name.safetensors || exit; \
	done

results: install
	$(BIN)/fewsight-train evaluate default $(DATA)/*/test --suite --workflow 20 --device $(DEVICE) --json runs/results.json
	$(BIN)/fewsight-train wild default $(DATA)/wild/* --device $(DEVICE) --json runs/wild.json
	$(BIN)/fewsight-train inspection default $(DATA)/inspection/* --device $(DEVICE) --json runs/inspection.json
	$(BIN)/python -m benchmarks.scenes $(DATA)/scenes/* --device $(DEVICE)

domains: install
	$(BIN)/python -m benchmarks.domains $(DATA) --device $(DEVICE)

papers: install
	$(BIN)/python -m benchmarks.papers $(CIFAR100) $(DATA)/splits/cifar-fs.json --device $(DEVICE)

benchmark: .venv/.installed-benchmark
	$(BIN)/python -m benchmarks.serving $(DATA)/grocery/test --checkpoints $(CHECKPOINTS) \
	    --others $(DATA)/mini-imagenet/test $(DATA)/birds/test $(DATA)/inspection/tiles/test
	$(BIN)/python -m benchmarks.wild $(DATA)/wild/* --device $(DEVICE)
	$(BIN)/python -m benchmarks.operators
	$(BIN)/python -m benchmarks.inspection
	$(BIN)/python -m benchmarks.objects
	$(BIN)/python -m benchmarks.workflow
	$(BIN)/python -m benchmarks.keeping
	$(BIN)/python -m benchmarks.tenants
	$(BIN)/python -m benchmarks.video
	$(BIN)/python -m benchmarks.batch $(DATA)/wild/waste

# Installs and downloads nothing: PYTHON needs only torch and NumPy.
gpu-encoder:
	PYTHONPATH=core $(PYTHON) -m unittest -v tests.cuda.test_card
	PYTHONPATH=core $(PYTHON) -m benchmarks.encoder --device cuda

gpu: .venv/.installed-dev .venv/.installed-benchmark
	$(MAKE) gpu-encoder PYTHON=$(BIN)/python
	HF_HUB_OFFLINE=1 $(BIN)/pytest -m gpu
	HF_HUB_OFFLINE=1 $(BIN)/python -m benchmarks.serving $(DATA)/grocery/test --checkpoints default --device cuda --scale 20
	HF_HUB_OFFLINE=1 $(BIN)/python -m benchmarks.inspection --device cuda

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
ifdef TORCH_CPU_INDEX
	$(BIN)/pip install --constraint constraints.txt --no-deps --index-url '$(TORCH_CPU_INDEX)' torch
endif
	$(BIN)/pip install --constraint constraints.txt --editable '.[heic]'
	touch $@

.venv/.installed-%: .venv/.installed
	$(BIN)/pip install --constraint constraints.txt --editable '.[$*]'
	touch $@
