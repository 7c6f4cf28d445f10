# From the repository's root:
#   docker build -f deploy/Dockerfile -t feedlabel:cpu .
#   docker build -f deploy/Dockerfile -t feedlabel:cuda --build-arg TORCH=cuda .
FROM python:3.11-slim AS build
ARG TORCH=cpu
WORKDIR /source
COPY . .
# torch's usual wheels bring their own CUDA libraries, so the host needs only NVIDIA's driver and toolkit.
RUN pip install --no-cache-dir --constraint constraints.txt uv \
    && if [ "$TORCH" = cpu ]; then export UV_TORCH_BACKEND=cpu; fi \
    && uv venv /opt/feedlabel \
    && uv pip install --no-cache --compile-bytecode --python /opt/feedlabel --constraint constraints.txt '.[model,parquet]'
# Fetches the starters' base model, so that a worker starts with no network.
RUN HF_HOME=/opt/models /opt/feedlabel/bin/feedlabel classify feedlabel/sample.jsonl

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home feedlabel
COPY --from=build /opt/feedlabel /opt/feedlabel
COPY --from=build --chown=10001 /opt/models /opt/models
ENV PATH=/opt/feedlabel/bin:$PATH HF_HOME=/opt/models FEEDLABEL_LISTEN=0.0.0.0:9464
USER 10001
WORKDIR /home/feedlabel
EXPOSE 9464
ENTRYPOINT ["feedlabel"]
CMD ["worker"]
