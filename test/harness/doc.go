// Package harness is what the end-to-end tests in test/onhost and test/inguest
// share. They know qtrace only as a user does: by its binary, its exit status
// and its JSON.
package harness
