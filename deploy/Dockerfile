# Build from the repository's root: docker build -f deploy/Dockerfile -t moraine .

FROM node:24-bookworm-slim AS node

FROM nvidia/cuda:13.0.1-devel-ubuntu24.04 AS build
COPY --from=node /usr/local /usr/local
RUN apt-get update && apt-get install -y --no-install-recommends build-essential cmake
WORKDIR /source
COPY . .
RUN CI=true npx -y pnpm@10.34.10 release --no-windows \
 && npm install --prefix /opt/moraine --ignore-scripts /source/.cache/release/*.tgz

# The kernels are in the packages and the container runtime brings the driver, so this stage needs
# no CUDA library. It shares the build's distribution, whose C library the addons were linked with.
FROM ubuntu:24.04
COPY --from=node /usr/local/bin/node /usr/local/bin/node
COPY --from=build /opt/moraine /opt/moraine
ENV PATH=/opt/moraine/node_modules/.bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER ubuntu
EXPOSE 8080
HEALTHCHECK --start-period=10m CMD ["node", "-e", \
  "fetch('http://127.0.0.1:8080/health').then((reply) => process.exit(reply.ok ? 0 : 1))"]
# Beyond loopback the server starts only with MORAINE_API_KEY or --allow-keyless.
ENTRYPOINT ["moraine", "serve", "--host", "0.0.0.0"]
