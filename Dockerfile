# Any image with Python 3.11 or later, and pip.
ARG BASE=python:3.13-slim

FROM $BASE AS build
RUN pip install --no-cache-dir uv
WORKDIR /source
COPY pyproject.toml constraints.txt ./
# The root filesystem is read-only, so whatever is not compiled here is compiled again at every start.
ENV UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 VIRTUAL_ENV=/opt/servicescale
# Only the sandbox and the demo use these packages, which are over a quarter of the whole.
RUN printf '%s\n' cryptography psutil py-rattler trustme > sandbox-only.txt
RUN uv venv "$VIRTUAL_ENV" && \
    uv pip install --constraints constraints.txt --excludes sandbox-only.txt --requirements pyproject.toml --all-extras
COPY . .
RUN uv pip install --no-deps .

FROM $BASE
# The base image ships its standard library without bytecode.
RUN python -m compileall -q -x '/tests?/' "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /opt/servicescale /opt/servicescale
ENV PATH=/opt/servicescale/bin:$PATH
# A number, so that the kubelet can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["servicescale"]
CMD ["run", "--listen=:8080"]
