package decode

import (
	"golang.org/x/sys/unix"

	"qtrace/probes/internal/kernel"
)

func init() {
	register(kernel.RecordFolder, (*Decoder).onFolder)
}

// onFolder takes the next folder of a path that was too long for its file's record.
func (d *Decoder) onFolder(record kernel.Record) {
	r := kernel.As[kernel.Folder](record)
	if file := d.process(&r.Head).call(int(r.Head.Tid)).file; file != nil {
		file.Path = "/" + unix.ByteSliceToString(r.Name[:]) + file.Path
		file.file = d.files.Renew(file.Identity, file.generation)
	}
}
