FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=dev
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath \
        -ldflags "-s -w -X wiltkey-relay/internal/cli.version=$VERSION" -o /out/wiltkey-relay . \
    && mkdir /out/data

# The base holds certificate authorities and a user, and no shell.
FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/wiltkey-relay /usr/bin/wiltkey-relay
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
ENV WK_DATA_DIR=/data XDG_CACHE_HOME=/data/cache
VOLUME /data
EXPOSE 8090
ENTRYPOINT ["/usr/bin/wiltkey-relay"]
