package providers

var hns = Provider{Driver: "hns", PopulatesFrom: "64.0"}
