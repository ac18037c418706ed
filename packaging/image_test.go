package packaging

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// descriptor and document have the fields of the OCI image format that a runtime goes by.
type descriptor struct {
	MediaType, Digest string
	Size              int
	Annotations       map[string]string
	Platform          struct{ Architecture, OS string }
}

type document struct {
	Manifests, Layers []descriptor
	Config            struct {
		descriptor
		Entrypoint []string
	}
	Architecture string
	RootFS       struct {
		DiffIDs []string `json:"diff_ids"`
	}
}

func readDocument(t *testing.T, path string) (d document) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &d)
	}
	if err != nil {
		t.Fatal(err)
	}
	return d
}

// checkImage follows the archive from its index down to the programs, which must be those of the tarballs.
func checkImage(t *testing.T, dist string) {
	dir := t.TempDir()
	shell(t, dir, `tar -xf "$1"; grep -q imageLayoutVersion oci-layout`, only(t, dist, "*.oci.tar"))
	blob := func(d descriptor, mediaType string) string {
		t.Helper()
		path := filepath.Join(dir, "blobs", strings.Replace(d.Digest, ":", "/", 1))
		data, err := os.ReadFile(path)
		if err != nil || len(data) != d.Size || fmt.Sprintf("sha256:%x", sha256.Sum256(data)) != d.Digest || d.MediaType != "application/vnd.oci.image."+mediaType {
			t.Fatalf("%+v is no %s of %d bytes (%v)", d, mediaType, len(data), err)
		}
		return path
	}
	top := readDocument(t, filepath.Join(dir, "index.json")).Manifests[0]
	shell(t, dir, `[[ $1 =~ ^localhost/qtrace:[0-9][A-Za-z0-9_.-]*$ ]]; grep -qx " *image: $1" "$2"`,
		top.Annotations["io.containerd.image.name"], only(t, dist, "*.daemonset.yaml"))

	var architectures []string
	for _, image := range readDocument(t, blob(top, "index.v1+json")).Manifests {
		arch, manifest := image.Platform.Architecture, readDocument(t, blob(image, "manifest.v1+json"))
		config := readDocument(t, blob(manifest.Config.descriptor, "config.v1+json"))
		if architectures = append(architectures, image.Platform.OS+"/"+arch); config.Architecture != arch || len(manifest.Layers) != 1 {
			t.Fatalf("the image for %s has %+v and %+v", arch, manifest, config)
		}
		shell(t, t.TempDir(), `[[ sha256:$(zcat "$1" | sha256sum) == "$2  -" ]]
			tar -xf "$1"
			[[ -x .$3 && -s share/doc/qtrace/copyright ]]
			tar -xOf "$4" --wildcards '*/bin/qtrace' | cmp - ".$3"`,
			blob(manifest.Layers[0], "layer.v1.tar+gzip"), config.RootFS.DiffIDs[0], config.Config.Entrypoint[0], only(t, dist, "*-"+arch+".tar.gz"))
	}
	if !slices.Equal(architectures, []string{"linux/amd64", "linux/arm64"}) {
		t.Errorf("the archive has images for %q", architectures)
	}
}
