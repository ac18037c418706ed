package providers

// The irdma provider takes each queue from memalign, as whole pages and a shadow area of 64 bytes.
var irdma = Provider{Driver: "irdma", RecordEndsAllocation: true}
