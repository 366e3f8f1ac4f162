//go:build !linux

package liveness

import "fairlead.dev/fairlead/internal/model"

func packetsReceived([]model.Link) uint64 { return 0 }
