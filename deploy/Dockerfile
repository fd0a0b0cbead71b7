# Build from the repository's root: docker build -f deploy/Dockerfile -t liverecall .
FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN pip install --no-cache-dir --constraint constraints.txt uv \
 && uv venv /opt/liverecall \
 && uv pip install --python /opt/liverecall --no-cache --compile-bytecode --torch-backend cpu \
    --constraints constraints.txt .

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home liverecall \
 && install -d -o liverecall /models /state
COPY --from=build /opt/liverecall /opt/liverecall
ENV PATH=/opt/liverecall/bin:$PATH NUMBA_CACHE_DIR=/tmp/numba
USER 10001
ENTRYPOINT ["liverecall"]
