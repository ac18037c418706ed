package decode

import "qtrace/probes/internal/kernel"

func init() { register(kernel.RecordChunk, (*Decoder).onChunk) }

func (d *Decoder) onChunk(record kernel.Record) {
	d.files.KeepChunk(kernel.As[kernel.Chunk](record))
}
