package analysis_test

import (
	"fmt"

	"qtrace/analysis"
	"qtrace/trace"
)

func Example() {
	thread := trace.Header{PID: 812, TID: 812}
	ring := trace.Range{Start: 0x10000, End: 0x12000}

	analyzer := analysis.New(analysis.Options{})
	for _, event := range []trace.Event{
		&trace.Fault{Header: thread, Address: 0x10000},
		&trace.Buffer{Header: thread, Range: ring, ID: 1, Kind: trace.KindSQ, Object: trace.ObjectQP, Number: 17, Device: "hns_0"},
		&trace.Fault{Header: thread, Address: 0x11000, Verb: trace.VerbPostSend, Cause: trace.CauseFirstTouch},
	} {
		analyzer.Add(event)
	}
	report := analyzer.Report()
	fmt.Printf("%+v\n", report.Buffers[0].Faults)
	fmt.Println(report.Findings[0].Message)
	// Output:
	// {Populate:0 Pin:0 Setup:1 Datapath:1}
	// hns_0 qp 17 sq: 1 first-touch fault in post_send on thread 812
}
