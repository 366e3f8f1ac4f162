package v1

// Exposure says that a UPnP gateway passes a Service's ports on to one of its addresses.
type Exposure struct {
	// Service is the Service, as NAMESPACE/NAME.
	Service string `json:"service"`
	// Address is the Service's address.
	Address string `json:"address"`
	// Outside is the address that clients beyond the gateway connect to.
	Outside string `json:"outside"`
}
