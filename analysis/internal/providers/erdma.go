package providers

// The erdma provider takes its rings from posix_memalign, with a constant page size.
var erdma = Provider{Driver: "erdma", RingUnit: 4096}
