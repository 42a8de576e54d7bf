# Publishes a release when a tag such as v0.2.0 is pushed.
# Set the repository's variable REGISTRY to the host of GitHub's container registry first.
name: release

on:
  push:
    tags: ["v*"]

permissions: {}

jobs:
  release:
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
      id-token: write  # Signatures are made in this workflow's name, with no stored key.
    env:
      REGISTRY: ${{ vars.REGISTRY }}
      GH_TOKEN: ${{ github.token }}
      PLATFORMS: amd64 arm64
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false, fetch-depth: 0}  # Some tests run earlier releases.
      - uses: sigstore/cosign-installer@v3

      - name: Check the tag, and name the image after this repository
        run: |
          version=$(PYTHONPATH=src python3 -c 'import podsteward; print(podsteward.__version__)')
          test "$GITHUB_REF_NAME" = "v$version" || { echo "the tag must be v$version"; exit 1; }
          {
            echo "VERSION=$version"
            echo "REPOSITORY=${REGISTRY:?set the variable REGISTRY}/${GITHUB_REPOSITORY,,}"
          } >>"$GITHUB_ENV"

      - name: Test and build
        run: |
          sudo apt-get update
          sudo apt-get install -y buildah qemu-user-static
          make lint test TIERS=unit
          make release

      - name: Push and sign the images and the chart
        run: |
          PATH="$(.venv/bin/python -m tests.support.programs helm):$PATH"
          for login in "buildah login" "cosign login" "helm registry login"; do
            $login --username "$GITHUB_ACTOR" --password-stdin "$REGISTRY" <<<"$GH_TOKEN"
          done
          buildah manifest create images
          for file in dist/release/*.oci.tar; do
            buildah manifest add images "oci-archive:$file"
          done
          buildah manifest push --all --digestfile digest images "docker://$REPOSITORY:$VERSION"
          cosign sign --yes --recursive "$REPOSITORY@$(cat digest)"
          helm push "dist/release/podsteward-$VERSION.tgz" "oci://$REPOSITORY/charts" 2>&1 | tee pushed
          cosign sign --yes "$REPOSITORY/charts/podsteward@$(awk '/^Digest:/ {print $2}' pushed)"

      - name: Publish the wheel, the SBOMs and the other files, with signed checksums
        run: |
          cosign sign-blob --yes --bundle dist/release/SHA256SUMS.bundle dist/release/SHA256SUMS
          gh release create "$GITHUB_REF_NAME" dist/release/* --verify-tag \
            --notes "CHANGELOG.md says what has changed, and gives the upgrade steps."
