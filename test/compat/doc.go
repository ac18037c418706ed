// Package compat checks that this qtrace keeps what the released one, commit
// ed1ce10, promised. docs/compatibility.md has the promises. With -short these
// tests need no root.
//
// The lists in testdata and the samples in ../testdata were taken from the
// release and are never made again. A wrong result of the release is corrected
// by a file in corrections.
package compat
