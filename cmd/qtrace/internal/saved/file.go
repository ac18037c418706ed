package saved

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"qtrace/analysis"
	"qtrace/report"
	"qtrace/trace"
)

// maxJSON is far above a report on the most buffers that one can list.
const maxJSON = 1 << 30

// otherFormats are the files that people take for a recording, by their first bytes.
var otherFormats = []struct{ prefix, what string }{
	{"\x1f\x8b", "is compressed with gzip: a pprof profile, or a file to unpack first"},
	{"\x28\xb5\x2f\xfd", "is compressed with zstd; unpack it first"},
	{"\xfd7zXZ", "is compressed with xz; unpack it first"},
	{"PK\x03\x04", "is a zip archive; unpack it first"},
	{"PERFILE2", "was recorded by perf; record with qtrace run --record FILE"},
	{"\x89QTRACE\r", "is a recording whose line ends were converted; copy it again in binary mode"},
	{"\xef\xbf\xbdQTRACE", "is a recording that was converted as text; copy it again in binary mode"},
	{`{"type":"`, "holds jsonl events, which qtrace only writes; use the recording or --format json"},
	{`{"displayTimeUnit"`, "is a Perfetto trace, which qtrace only writes; use the recording or --format json"},
}

// file is an open recording, whose first event has been read, or a JSON report.
type file struct {
	io.Closer
	events   *trace.Reader
	start    *trace.Start
	snapshot *trace.Snapshot // nil for a whole trace
	report   *report.Report
}

func open(path string) (_ *file, err error) {
	in := io.NopCloser(os.Stdin)
	if path != "-" {
		if in, err = os.Open(path); err != nil {
			return nil, named(path, err)
		}
	}
	f := &file{Closer: in}
	if err := f.identify(bufio.NewReader(in)); err != nil {
		return nil, errors.Join(named(path, err), in.Close())
	}
	return f, nil
}

// named puts a file's name before an error, once.
func named(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if errors.Is(err, fs.ErrPermission) {
		err = fmt.Errorf("%w; qtrace's files are for their owner alone, who can chmod or chown it", err)
	} else if errors.Is(err, syscall.EISDIR) {
		err = errors.New("the folder has no *.qt file; name the files")
	}
	return fmt.Errorf("%s: %w", displayName(path), err)
}

func displayName(path string) string {
	if path == "-" {
		return "standard input"
	}
	return path
}

func (f *file) identify(in *bufio.Reader) error {
	head, err := in.Peek(in.Size())
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if len(head) == 0 {
		return errors.New("the file is empty")
	}
	for _, other := range otherFormats {
		if bytes.HasPrefix(head, []byte(other.prefix)) {
			return errors.New("the file " + other.what)
		}
	}
	// In any encoding, the first visible ASCII character of a JSON report is a brace.
	if bytes.HasPrefix(bytes.TrimLeftFunc(head, func(c rune) bool { return c <= ' ' || c > '~' }), []byte("{")) {
		return f.readJSON(in)
	}
	if f.events, err = trace.NewReader(in); errors.Is(err, trace.ErrNotRecording) {
		return errors.New("not a qtrace recording or JSON report; make one with --record FILE, or --format json -o FILE")
	} else if err != nil {
		return err
	}
	first, err := f.events.Next()
	if f.start, _ = first.(*trace.Start); f.start == nil && err == nil {
		err = errors.New("the recording is malformed: its first event is not a start")
	}
	if err == nil {
		f.snapshot = f.events.Snapshot()
	}
	return err
}

func (f *file) readJSON(in io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(in, maxJSON+1))
	if err != nil {
		return err
	}
	if len(data) > maxJSON {
		return fmt.Errorf("the file is larger than %d GiB, the limit for a JSON report", maxJSON>>30)
	}
	f.report, err = report.Parse(data)
	return err
}

func (f *file) replay(options analysis.Options) (*report.Report, error) {
	analyzer := analysis.New(options)
	analyzer.Add(f.start)
	for {
		event, err := f.events.Next()
		if errors.Is(err, io.EOF) {
			return analyzer.Report(), nil
		} else if err != nil {
			return nil, err
		}
		analyzer.Add(event)
	}
}
