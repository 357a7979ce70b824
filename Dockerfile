# Build from a checkout: docker build -t caddy-robots .
ARG CADDY_VERSION=2.11.9

FROM caddy:${CADDY_VERSION}-builder AS builder
COPY . /src/caddy-robots
# The builder image sets CADDY_VERSION, which xcaddy reads.
RUN xcaddy build --output /usr/bin/caddy --with github.com/caddyrobots/caddy-robots@v0.0.0=/src/caddy-robots

FROM caddy:${CADDY_VERSION}
COPY --from=builder /usr/bin/caddy /usr/bin/caddy
