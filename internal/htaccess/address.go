package htaccess

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyrobots/caddy-robots/internal/addrs"
)

// An addrRow is one row of a table in which the most specific prefix decides
// and an unlisted address is outside. Rows are sorted, and each contradicts
// the row that encloses it. This is also how protect reads its lists.
type addrRow struct {
	prefix netip.Prefix
	inside bool
}

// maxMaskGapBits bounds the prefixes that a non-contiguous netmask expands to.
const maxMaskGapBits = 16

var (
	errNotAddress = errors.New("an IP address was expected")
	errMaskGaps   = errors.New("the netmask leaves too many gaps to list its networks")

	loopback = clientIn(netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128"))

	dottedAddress = regexp.MustCompile(`^\d+(\.\d+){0,3}\.?$`)
	fullAddress   = regexp.MustCompile(`^\d+(\.\d+){3}$`)
)

// parseAddress reads one address as Apache does, which is stricter than
// protect. It returns errNotAddress for what Apache takes as a host name.
func parseAddress(word string) (*cond, error) {
	host, mask, masked := strings.Cut(word, "/")
	v6 := strings.Contains(host, ":")
	switch {
	case !v6 && (host == "" || strings.Trim(host, "0123456789.") != ""):
		return nil, errNotAddress
	case !v6 && !dottedAddress.MatchString(host), strings.ContainsAny(host, "[]%,"):
		return nil, fmt.Errorf("%q is not a valid address", word)
	case !v6 && masked && !fullAddress.MatchString(host):
		return nil, fmt.Errorf("%q needs all four octets before the slash", word)
	}
	if addr, err := netip.ParseAddr(host); err == nil && addr.Is4In6() {
		return nil, fmt.Errorf("%q is an IPv4-mapped address; write %s", word, addr.Unmap())
	}
	prefixes, err := addrs.Parse(host)
	if err != nil {
		return nil, fmt.Errorf("%q is not a valid address", word)
	}
	if !masked {
		return clientIn(prefixes...), nil
	}
	network := prefixes[0].Addr()
	if length, err := strconv.Atoi(mask); err == nil && length > 0 && length <= network.BitLen() {
		return clientIn(netip.PrefixFrom(network, length).Masked()), nil
	}
	if netmask, err := addrs.Parse(mask); err == nil && !v6 && fullAddress.MatchString(mask) {
		return maskedNetwork(network, netmask[0].Addr())
	}
	return nil, fmt.Errorf("%q has an invalid mask; use a length from 1 to %d, or \"all\" for everyone", word, network.BitLen())
}

// maskedNetwork lists the prefixes of a netmask, whose bits need not be contiguous.
func maskedNetwork(network, netmask netip.Addr) (*cond, error) {
	mask := binary.BigEndian.Uint32(netmask.AsSlice())
	base := binary.BigEndian.Uint32(network.AsSlice()) & mask
	hostBits := bits.TrailingZeros32(mask)
	gaps := ^mask >> hostBits << hostBits
	if bits.OnesCount32(gaps) > maxMaskGapBits {
		return nil, errMaskGaps
	}
	var prefixes []netip.Prefix
	for fill := gaps; ; fill = (fill - 1) & gaps {
		addr, _ := netip.AddrFromSlice(binary.BigEndian.AppendUint32(nil, base|fill))
		prefixes = append(prefixes, netip.PrefixFrom(addr, 32-hostBits))
		if fill == 0 {
			return clientIn(prefixes...), nil
		}
	}
}

func clientIn(prefixes ...netip.Prefix) *cond {
	slices.SortFunc(prefixes, comparePrefixes)
	var rows []addrRow
	for _, p := range prefixes {
		if len(rows) == 0 || !rows[len(rows)-1].prefix.Overlaps(p) {
			rows = append(rows, addrRow{p, true})
		}
	}
	return addrTable{rows: rows}.cond()
}

// comparePrefixes puts a network before those that it holds.
func comparePrefixes(a, b netip.Prefix) int {
	if order := a.Addr().Compare(b.Addr()); order != 0 {
		return order
	}
	return a.Bits() - b.Bits()
}

// An addrTable is a list of rows, with the verdict for addresses that none holds.
type addrTable struct {
	rows     []addrRow
	unlisted bool
}

// addrTable reads c, an address test or its negation.
func (c *cond) addrTable() addrTable {
	if inner, positive := c.literal(); !positive {
		return inner.addrTable().inverse()
	}
	return addrTable{rows: c.addrs}
}

func (t addrTable) inverse() addrTable {
	rows := slices.Clone(t.rows)
	for i := range rows {
		rows[i].inside = !rows[i].inside
	}
	return addrTable{rows, !t.unlisted}
}

func (t addrTable) cond() *cond {
	switch {
	case len(t.rows) == 0:
		return truth(t.unlisted)
	case t.unlisted:
		return not(t.inverse().cond())
	}
	var identity []byte
	for _, row := range t.rows {
		identity = strconv.AppendBool(row.prefix.AppendTo(identity), row.inside)
	}
	return atom(cond{kind: kindAddress, addrs: t.rows}, string(identity))
}

func intersectAddresses(tests []*cond) *cond {
	switch len(tests) {
	case 0:
		return always
	case 1:
		return tests[0]
	}
	return intersectTables(tests).cond()
}

// intersectTables works by halves, so that a long list takes n log n steps.
func intersectTables(tests []*cond) addrTable {
	if len(tests) == 1 {
		return tests[0].addrTable()
	}
	a, b := intersectTables(tests[:len(tests)/2]), intersectTables(tests[len(tests)/2:])

	type scope struct {
		prefix   netip.Prefix
		inA, inB bool
	}
	out := addrTable{unlisted: a.unlisted && b.unlisted}
	enclosing := []scope{{inA: a.unlisted, inB: b.unlisted}}
	for len(a.rows)+len(b.rows) > 0 {
		var next netip.Prefix
		if len(b.rows) == 0 || len(a.rows) > 0 && comparePrefixes(a.rows[0].prefix, b.rows[0].prefix) <= 0 {
			next = a.rows[0].prefix
		} else {
			next = b.rows[0].prefix
		}
		for len(enclosing) > 1 && !enclosing[len(enclosing)-1].prefix.Overlaps(next) {
			enclosing = enclosing[:len(enclosing)-1]
		}
		outer := enclosing[len(enclosing)-1]
		here := scope{next, a.take(next, outer.inA), b.take(next, outer.inB)}
		if inside := here.inA && here.inB; inside != (outer.inA && outer.inB) {
			out.rows = append(out.rows, addrRow{next, inside})
		}
		enclosing = append(enclosing, here)
	}
	return out
}

// take consumes the first row if it is for prefix, and returns the verdict there.
func (t *addrTable) take(prefix netip.Prefix, inherited bool) bool {
	if len(t.rows) == 0 || t.rows[0].prefix != prefix {
		return inherited
	}
	row := t.rows[0]
	t.rows = t.rows[1:]
	return row.inside
}

// byDepth groups rows by how many rows enclose them.
func byDepth(rows []addrRow) [][]netip.Prefix {
	var levels [][]netip.Prefix
	var enclosing []netip.Prefix
	for _, row := range rows {
		for len(enclosing) > 0 && !enclosing[len(enclosing)-1].Overlaps(row.prefix) {
			enclosing = enclosing[:len(enclosing)-1]
		}
		if len(enclosing) == len(levels) {
			levels = append(levels, nil)
		}
		levels[len(enclosing)] = append(levels[len(enclosing)], row.prefix)
		enclosing = append(enclosing, row.prefix)
	}
	return levels
}
