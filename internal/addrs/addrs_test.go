package addrs

import (
	"fmt"
	"net/netip"
	"testing"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"31.24.208.11":            "[31.24.208.11/32]",
		"10.1":                    "[10.1.0.0/16]",
		"192.0.2.":                "[192.0.2.0/24]",
		"203":                     "[203.0.0.0/8]",
		"192.0.2.011":             "[192.0.2.11/32]",
		"192.0.2.77/24":           "[192.0.2.0/24]",
		"192.0.2.0/255.255.255.0": "[192.0.2.0/24]",
		"2001:DB8::1/48":          "[2001:db8::/48]",
		"fe80::1%eth0":            "[fe80::1/128]",
		"::ffff:10.0.0.1":         "[10.0.0.1/32]",
		"::ffff:10.0.0.0/104":     "[10.0.0.0/8]",
		"ALL":                     "[0.0.0.0/0 ::/0]",
	} {
		if got, err := Parse(text); err != nil || fmt.Sprint(got) != want {
			t.Errorf("Parse(%q) = %v, %v; want %s", text, got, err, want)
		}
	}
	for _, text := range []string{
		"", ".", "example.com", "192.0.2.256", "192.0.2/24", "1.2.3.4.5", "1..2", "10.0.0.0/33", "10.0.0.0/",
		"10.0.0.0/255.0.255.0", "::1/255.0.0.0", "::ffff:10.0.0.0/8", "10.0.0.*", "+10", "10.0.0.1:80",
	} {
		if got, err := Parse(text); err == nil {
			t.Errorf("Parse(%q) = %v, want an error", text, got)
		}
	}
}

func TestIsPublic(t *testing.T) {
	for text, want := range map[string]bool{
		"192.0.2.1": true, "2001:db8::1": true, "66.249.66.1": true,
		"10.0.0.1": false, "127.0.0.1": false, "::1": false, "fe80::1": false, "fc00::1": false, "100.64.0.1": false,
	} {
		if got := IsPublic(netip.MustParseAddr(text)); got != want {
			t.Errorf("IsPublic(%s) = %v", text, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"10.1", "192.0.2.0/255.255.255.0", "2001:db8::/48", "::ffff:1.2.3.4/120"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		parsed, _ := Parse(text)
		for _, prefix := range parsed {
			if again, err := Parse(prefix.String()); err != nil || again[0] != prefix || prefix.Addr().Is4In6() {
				t.Errorf("%q gave %v, which reads back as %v, %v", text, prefix, again, err)
			}
		}
	})
}
