# CPU:   docker build -t dxonnx .
# CUDA:  docker build -t dxonnx:cuda --build-arg VARIANT=cuda .
# BASE is any Debian-like image. docs/install.md has the other arguments.
ARG BASE=python:3.12-slim
FROM ${BASE} AS python
RUN python3 -c "import ensurepip" 2>/dev/null \
    || (apt-get update && apt-get install -y --no-install-recommends python3-venv && rm -rf /var/lib/apt/lists/*)

FROM python AS build
ARG VARIANT=cpu
ARG PIP_INDEX_URL
ARG CONDA_FORGE
ARG TORCH_CPU_INDEX=conda-forge
ENV PATH=/opt/dxonnx/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
COPY tools/cpu-env /usr/local/bin/
# PyPI's torch brings gigabytes of CUDA libraries, so the CPU variant takes another.
RUN case "$VARIANT:$TORCH_CPU_INDEX" in \
        cpu:conda-forge) cpu-env /opt/dxonnx ;; \
        cpu:?*) python3 -m venv /opt/dxonnx && pip install --index-url "$TORCH_CPU_INDEX" torch torchvision ;; \
        cpu: | cuda:*) python3 -m venv /opt/dxonnx ;; \
        *) echo "error: VARIANT is cpu or cuda." >&2 && exit 2 ;; \
    esac
COPY . /source
ARG EXTRAS
RUN pip install "/source${EXTRAS:+[$EXTRAS]}" \
    && if [ "$VARIANT" = cpu ]; then pip uninstall -y onnxruntime-gpu onnxruntime && pip install onnxruntime; fi \
    && rm -rf /opt/dxonnx/include

FROM python
COPY --from=build /opt/dxonnx /opt/dxonnx
# Any --user has to work, also one with no name and no home.
ENV PATH=/opt/dxonnx/bin:$PATH HOME=/tmp USER=dxonnx NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Some of torch's CUDA kernels are compiled at their first call, and the image has no C compiler.
ENV TORCH_DISABLE_NATIVE_JIT=1
RUN install -d -m 1777 /work
WORKDIR /work
USER 1000:1000
ENTRYPOINT ["dxonnx"]
CMD ["--help"]
