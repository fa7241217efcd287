#   docker build -t fewsight:cpu .
#   docker build -t fewsight:cuda --build-arg VARIANT=cuda .
#   docker build -t fewsight:batch --build-arg EXTRAS="heic kuberay" .
ARG VARIANT=cpu

FROM python:3.11.13-slim-bookworm AS base
ENV PATH=/opt/fewsight/bin:$PATH \
    HF_HOME=/opt/models \
    HF_HUB_DISABLE_TELEMETRY=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PIP_NO_CACHE_DIR=1
RUN python -m venv /opt/fewsight
COPY constraints.txt /opt/fewsight/

# Given an index of torch's CPU builds, the image is gigabytes smaller.
FROM base AS cpu
ARG TORCH_CPU_INDEX
RUN pip install --constraint /opt/fewsight/constraints.txt ${TORCH_CPU_INDEX:+--no-deps --index-url "$TORCH_CPU_INDEX"} torch

# The default build of torch brings the CUDA libraries with it. The driver is the host's.
FROM base AS cuda
RUN pip install --constraint /opt/fewsight/constraints.txt torch
# Torch would compile a few kernels on first use, and the image has no compiler.
# GKE mounts the driver under /usr/local/nvidia, and leaves it to the image to look there.
ENV TORCH_DISABLE_NATIVE_JIT=1 \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM base AS wheel
RUN pip install --constraint /opt/fewsight/constraints.txt hatchling
WORKDIR /src
COPY . .
RUN pip wheel --no-deps --no-build-isolation --wheel-dir /wheels .
# Listed apart from the wheel, so that a change to the code leaves the large layers as they are.
ARG EXTRAS=heic
RUN python -c "import sys, tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
print(*project['dependencies'], *(each for name in sys.argv[1:] for each in project['optional-dependencies'][name]), sep='\n')" \
    $EXTRAS > /wheels/requirements.txt

FROM $VARIANT AS installed
COPY --from=wheel /wheels/requirements.txt /opt/fewsight/
RUN pip install --constraint /opt/fewsight/constraints.txt --requirement /opt/fewsight/requirements.txt
RUN --mount=from=wheel,source=/wheels,target=/wheels pip install --no-deps /wheels/*.whl

# Loading a model fetches all that it may come to need: its backbone, and any second encoder with its tokenizer.
FROM installed AS models
RUN python -c "from importlib.resources import files; from fewsight.model import Model; \
print([Model.load(path, device='cpu').backbone for path in files('fewsight').glob('checkpoints/*.safetensors')])"

FROM installed
COPY --from=models /opt/models/hub /opt/models/hub
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp fewsight
USER 10001:10001
ENV HF_HUB_OFFLINE=1 \
    FEWSIGHT_HOST=0.0.0.0 \
    FEWSIGHT_PORT=8000 \
    FEWSIGHT_REQUIRE_REDIS=1
# Uploads are spooled here. Nothing else is written.
VOLUME /tmp
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m \
    CMD ["python", "-S", "-c", "import http.client, os; probe = http.client.HTTPConnection('127.0.0.1', int(os.environ['FEWSIGHT_PORT'])); probe.request('GET', '/readyz'); raise SystemExit(probe.getresponse().status != 200)"]
ENTRYPOINT ["fewsight"]
CMD ["serve"]
