FROM python:3.11-slim AS build
WORKDIR /build
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN pip install --no-cache-dir --constraint constraints.txt --prefix /install .

FROM python:3.11-slim
# Mesh closes a pod's ports with it.
RUN apt-get update && apt-get install -y --no-install-recommends iptables && rm -r /var/lib/apt/lists
COPY --from=build /install /usr/local
# The base image ships no bytecode, and a pod's read-only file system could not keep any.
RUN python -m compileall -q -x '/(test|lib2to3)/' /usr/local/lib/python3.11
USER 65534:65534
ENTRYPOINT ["podsteward"]
