# Publishes the image and the chart to the registry that the repository's variable REGISTRY names, and attaches the
# wheel and the chart to a release. This workflow has never been run.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  publish:
    needs: ci
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
    env:
      # A host and a path in lower case, such as HOST/OWNER.
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - uses: azure/setup-helm@v4
        with:
          version: v4.2.0
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - run: pip install uv
      - name: Check the tag and the registry
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY}"
          version=$(uv version --short)
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "the tag is $GITHUB_REF_NAME, but pyproject.toml has the version $version" >&2
            exit 1
          fi
          echo "VERSION=$version" >> "$GITHUB_ENV"
      - name: Build the wheel and the chart
        run: |
          hack/check_install
          uv build --wheel --out-dir dist
          cp -r charts/servicescale "$RUNNER_TEMP/chart"
          sed -i "s|^  repository: servicescale$|  repository: $REGISTRY/servicescale|" "$RUNNER_TEMP/chart/values.yaml"
          helm template "$RUNNER_TEMP/chart" --kube-version 1.34.0 | grep -F "$REGISTRY/servicescale:$VERSION"
          helm package "$RUNNER_TEMP/chart" --destination dist
      - name: Log in
        env:
          # The workflow's own token serves for GitHub's registry.
          USERNAME: ${{ vars.REGISTRY_USERNAME || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<< "$PASSWORD"
          helm registry login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<< "$PASSWORD"
      - name: Push the image and the chart
        run: |
          docker buildx build --platform linux/amd64,linux/arm64 --tag "$REGISTRY/servicescale:$VERSION" --push .
          helm push "dist/servicescale-$VERSION.tgz" "oci://$REGISTRY/charts"
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/*.whl dist/*.tgz --verify-tag --generate-notes
