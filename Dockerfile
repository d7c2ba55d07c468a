# CPU:   docker build -t dxonnx .
# CUDA:  docker build -t dxonnx:cuda --build-arg VARIANT=cuda .
# BASE is any Debian-like image, and PIP_INDEX_URL a mirror of PyPI.
ARG BASE=python:3.12-slim
FROM ${BASE} AS python
RUN python3 -c "import ensurepip" 2>/dev/null \
    || (apt-get update && apt-get install -y --no-install-recommends python3-venv && rm -rf /var/lib/apt/lists/*)

FROM python AS build
ARG VARIANT=cpu
ARG PIP_INDEX_URL
ARG TORCH_CPU_INDEX=https://download.pytorch.org/whl/cpu
ENV PATH=/opt/dxonnx/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python3 -m venv /opt/dxonnx
# PyPI's torch brings gigabytes of CUDA libraries. Where the CPU wheels can't be reached, it still works.
RUN if [ "$VARIANT" = cpu ] && [ -n "$TORCH_CPU_INDEX" ]; then \
        pip install --retries 1 --index-url "$TORCH_CPU_INDEX" torch torchvision \
        || echo "PyTorch's CPU wheels can't be reached: taking PyPI's"; \
    fi
COPY . /source
RUN pip install /source \
    && if [ "$VARIANT" = cpu ]; then pip uninstall -y onnxruntime-gpu onnxruntime && pip install onnxruntime; fi

FROM python
COPY --from=build /opt/dxonnx /opt/dxonnx
# Any --user has to work, also one with no name and no home.
ENV PATH=/opt/dxonnx/bin:$PATH HOME=/tmp USER=dxonnx NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN install -d -m 1777 /work
WORKDIR /work
USER 1000:1000
ENTRYPOINT ["dxonnx"]
CMD ["--help"]
