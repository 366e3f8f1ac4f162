package model

// OfNode reports whether a fault in a Report concerns the node as a whole.
func (f Fault) OfNode() bool { return f.Service == Key{} && !f.Addr.IsValid() }
