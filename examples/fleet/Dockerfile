# A server without the builder. From a clone: docker build -f examples/fleet/Dockerfile -t nightkv:0.1.0 .
FROM python:3.15 AS install
WORKDIR /source
COPY . .
RUN make wheel
RUN python -m venv --without-pip /opt/nightkv
RUN python -m pip --python /opt/nightkv/bin/python install --group serve
RUN python -m pip --python /opt/nightkv/bin/python install --no-deps dist/*.whl
# These two come with 34 MB of symbols for debuggers.
RUN cd /opt/nightkv/lib/python*/site-packages && strip --strip-debug uvloop/*.so zstandard/*.so

FROM python:3.15-slim
COPY --from=install /opt/nightkv /opt/nightkv
USER 10001
EXPOSE 8080 6379
ENTRYPOINT ["/opt/nightkv/bin/nightkv", "serve", "--host", "0.0.0.0", "--port", "8080", "--redis-port", "6379"]
