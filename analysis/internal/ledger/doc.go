// Package ledger keeps what the events say is true of the traced processes:
// their address spaces, buffers, pins and advice, and the counts of their
// faults. It knows no rule and no section of the report. Those listen through
// [Hooks], read the exported fields, and keep what is theirs in a [State].
package ledger
