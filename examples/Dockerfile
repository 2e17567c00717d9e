# An image in which every program uses sysvshim for System V IPC. Build it from the top of the checkout:
#
#     docker build --file examples/Dockerfile --tag sysvshim-example .
#     docker run --rm sysvshim-example
#
# For an image of your own, keep the first stage, and add the COPY and the `sysvshim enable` to yours.

FROM rust:1-bookworm AS build
COPY . /source
RUN make -C /source install DESTDIR=/staged

FROM debian:bookworm-slim
COPY --from=build /staged/ /
# All users of the image now share one namespace. The option raises a limit, as `docker --sysctl` would.
RUN sysvshim enable --set kernel.msgmax=65536

USER nobody
CMD ["sh", "-c", "ipcmk --queue && ipcs --queues --limits && sysvshim status"]
