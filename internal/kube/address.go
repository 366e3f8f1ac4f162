package kube

import (
	"fmt"
	"net/netip"
	"strings"

	"go4.org/netipx"
)

// ParseAddr reads an address with spaces around it. An IPv4-mapped address
// comes back as IPv4, so that each address has one value.
func ParseAddr(text string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(strings.TrimSpace(text))
	if err != nil || addr.Zone() != "" {
		return netip.Addr{}, fmt.Errorf("%s is not an IP address", quote(strings.TrimSpace(text)))
	}
	return addr.Unmap(), nil
}

// ParsePrefix reads a prefix with spaces in it, and clears its host bits.
func ParsePrefix(text string) (netip.Prefix, error) {
	addr, bits, _ := strings.Cut(text, "/")
	prefix, err := netip.ParsePrefix(strings.TrimSpace(addr) + "/" + strings.TrimSpace(bits))
	if err != nil || prefix.Addr().Is4In6() {
		return netip.Prefix{}, fmt.Errorf("%s is not a prefix such as 192.0.2.0/24", quote(text))
	}
	return prefix.Masked(), nil
}

// ParseRange reads a prefix, an inclusive range or a single address.
func ParseRange(text string) (netipx.IPRange, error) {
	if strings.Contains(text, "/") {
		prefix, err := ParsePrefix(text)
		return netipx.RangeOfPrefix(prefix), err
	}
	first, last, isRange := strings.Cut(text, "-")
	if !isRange {
		last = first
	}
	from, err := ParseAddr(first)
	if err != nil {
		return netipx.IPRange{}, err
	}
	to, err := ParseAddr(last)
	switch {
	case err != nil:
		return netipx.IPRange{}, err
	case from.Is4() != to.Is4():
		return netipx.IPRange{}, fmt.Errorf("%s begins and ends in different families", quote(text))
	case to.Less(from):
		return netipx.IPRange{}, fmt.Errorf("%s ends before it begins", quote(text))
	}
	return netipx.IPRangeFrom(from, to), nil
}

// validAddrs drops what is not an address, such as a cluster IP of "None".
func validAddrs(texts []string) []netip.Addr {
	var addrs []netip.Addr
	for _, text := range texts {
		if addr, err := ParseAddr(text); err == nil {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}
