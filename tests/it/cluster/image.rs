//! deploy/Dockerfile, built by buildah. Nothing can be pulled, and a release build takes too long,
//! so both base images are stand-ins, and the builder's `cargo` hands over the binaries under test.

use std::path::Path;

use serde_json::json;

use super::harness::*;

const CARGO: &str = r#"#!/bin/sh -e
[ "$*" = "build --locked --release --bins" ]
ls Cargo.toml Cargo.lock src/lib.rs migrations/*.sql examples/workflows/*.yaml
[ ! -e .git ]
mkdir -p target/release
cp /prebuilt/* target/release/
"#;

/// Takes a working folder, the `cargo` script and the binaries. Leaves `image.tar` in the folder.
const BUILD: &str = r#"
work=$1 cargo=$2
shift 2
export TMPDIR=$work
buildah() { command buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs "$@"; }
stand_in() {
  container=$(buildah from scratch)
  buildah copy -q "$container" "$work/root" /
  buildah config --env PATH=/usr/local/bin:/bin "$container"
  buildah commit -q --rm "$container" "$1"
}

mkdir -p "$work"/root/{bin,tmp}
cp /bin/busybox "$work/root/bin/"
for applet in $(/bin/busybox --list | grep -vx busybox); do ln -s busybox "$work/root/bin/$applet"; done
ldd "$1" | grep -o '/[^ ]*' | xargs cp -L --parents -t "$work/root"
stand_in localhost/runtime

mkdir "$work/root/prebuilt"
for binary; do strip -o "$work/root/prebuilt/${binary##*/}" "$binary"; done
cp --parents /etc/ssl/certs/ca-certificates.crt "$work/root"
install -m 755 <(echo "$cargo") "$work/root/bin/cargo"
stand_in localhost/rust

buildah bud -q --isolation chroot --pull-never --disable-compression -f deploy/Dockerfile \
  --build-arg BUILD_IMAGE=localhost/rust --build-arg RUNTIME_IMAGE=localhost/runtime \
  -t "docker-archive:$work/image.tar:localhost/hostpool:built" .
buildah rmi --all
"#;

async fn build_image(work: &Path) {
    command("bash", &["-euo", "pipefail", "-c", BUILD, "build"])
        .arg(work)
        .arg(CARGO)
        .args(BINARIES)
        .ok()
        .await;
    driver(&["import"]).arg(work.join("image.tar")).ok().await;
}

#[tokio::test]
async fn the_dockerfile_makes_an_image_that_runs_the_operator_and_its_workers() {
    let test = Test::without_operator().await;
    build_image(tempfile::tempdir().unwrap().path()).await;

    test.operator()
        .install(&["image.repository=localhost/hostpool", "image.tag=built"])
        .await;
    test.workflows(&[ECHO]).await;
    test.pool("built", json!({"image": "localhost/hostpool:built"}))
        .await
        .ready()
        .await;
    test.database
        .completed(&[test.database.create_run("echo", &json!({})).await])
        .await;
}
