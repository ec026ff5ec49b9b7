FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/berth && /opt/berth/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

FROM python:3.11-slim
COPY --from=build /opt/berth /opt/berth
ENV PATH=/opt/berth/bin:$PATH
# Python's threads take turns, so a heap for each would only waste memory.
ENV MALLOC_ARENA_MAX=1
USER 65532
ENTRYPOINT ["berth"]
