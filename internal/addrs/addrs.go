// Package addrs reads addresses as Apache and Caddy users write them.
package addrs

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

var (
	everything = prefixes("0.0.0.0/0", "::/0")
	// privateRanges is what the same word means elsewhere in a Caddyfile.
	privateRanges = prefixes("192.168.0.0/16", "172.16.0.0/12", "10.0.0.0/8", "127.0.0.0/8", "fd00::/8", "::1/128")
	// carrierNAT is RFC 6598's space, which overlay networks use too.
	carrierNAT = netip.MustParsePrefix("100.64.0.0/10")
)

func prefixes(texts ...string) []netip.Prefix {
	parsed := make([]netip.Prefix, len(texts))
	for i, text := range texts {
		parsed[i] = netip.MustParsePrefix(text)
	}
	return parsed
}

// Parse reads an address, a CIDR range, a network with a netmask, the first
// octets of an IPv4 address ("10.1"), "private_ranges" or "all". The prefixes
// are masked and unmapped, and must not be modified.
func Parse(text string) ([]netip.Prefix, error) {
	switch strings.ToLower(text) {
	case "all":
		return everything, nil
	case "private_ranges":
		return privateRanges, nil
	}
	prefix, ok := parsePrefix(text)
	if !ok {
		return nil, fmt.Errorf("%q is not an address: write 192.0.2.7, 10.1, 192.0.2.0/24, 192.0.2.0/255.255.255.0, 2001:db8::/48 or private_ranges", text)
	}
	return []netip.Prefix{prefix}, nil
}

func parsePrefix(text string) (netip.Prefix, bool) {
	host, mask, hasMask := strings.Cut(text, "/")
	addr, bits, ok := parseHost(host)
	if !ok || hasMask && bits != addr.BitLen() {
		return netip.Prefix{}, false
	}
	if hasMask {
		bits = maskBits(mask, addr)
	}
	if addr.Is4In6() {
		addr, bits = addr.Unmap(), bits-96
	}
	prefix := netip.PrefixFrom(addr, bits).Masked()
	return prefix, prefix.IsValid()
}

// parseHost also returns how many bits were written. Octets are decimal even
// with leading zeros, as in Apache.
func parseHost(text string) (addr netip.Addr, bits int, ok bool) {
	if strings.Contains(text, ":") {
		addr, err := netip.ParseAddr(text)
		return addr.WithZone(""), 128, err == nil
	}
	var octets [4]byte
	for part := range strings.SplitSeq(strings.TrimSuffix(text, "."), ".") {
		octet, err := strconv.ParseUint(part, 10, 8)
		if err != nil || bits == 32 {
			return netip.Addr{}, 0, false
		}
		octets[bits/8] = byte(octet)
		bits += 8
	}
	return netip.AddrFrom4(octets), bits, true
}

// maskBits returns -1 for what is neither a length nor a contiguous netmask.
func maskBits(mask string, addr netip.Addr) int {
	if bits, err := strconv.ParseUint(mask, 10, 8); err == nil {
		return int(bits)
	}
	if netmask, err := netip.ParseAddr(mask); err == nil && netmask.Is4() && addr.Is4() {
		if ones, total := net.IPMask(netmask.AsSlice()).Size(); total != 0 {
			return ones
		}
	}
	return -1
}

// IsPublic reports whether addr can be a client's own address on the internet.
// The documentation ranges count as public.
func IsPublic(addr netip.Addr) bool {
	return addr.IsGlobalUnicast() && !addr.IsPrivate() && !carrierNAT.Contains(addr)
}

// Client returns what one subscriber controls: an IPv4 address or an IPv6 /64.
func Client(addr netip.Addr) netip.Addr {
	if addr.Is4() {
		return addr
	}
	return netip.PrefixFrom(addr, 64).Masked().Addr()
}
