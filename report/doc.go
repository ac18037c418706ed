// Package report is the result of a trace: the [Report] and its parts, and
// what can be done with one without the events. [Parse] reads its JSON form,
// a [Merger] joins the ranks of a job, [Report.Narrow] keeps some kinds of
// buffer, [Compare] says what changed, and a [Gate] passes or fails it.
//
// Package analysis makes reports from events.
package report
