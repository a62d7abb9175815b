FROM python:3.12-slim
COPY pyproject.toml README.md LICENSE /source/
COPY ethos_runtime /source/ethos_runtime
COPY plugins /source/plugins
COPY personalities /source/personalities
RUN pip install --no-cache-dir '/source[postgres,nats]' \
    && useradd --create-home ethos \
    && install --directory --owner ethos /workspace
USER ethos
WORKDIR /workspace
CMD ["ethos", "serve", "--host", "0.0.0.0", "--config", "/etc/ethos.toml"]
