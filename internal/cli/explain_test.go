package cli

import (
	"fmt"
	"testing"
)

func TestExplainReadsItsArguments(t *testing.T) {
	for text, want := range map[string]string{"Web ": "here/web", "svc/web": "here/web", "shop/web": "shop/web", "a/b/c": "", "..": "", "": ""} {
		if key, err := parseServiceName(text, "here"); (err == nil) != (want != "") || err == nil && key.String() != want {
			t.Errorf("%q gives %s, %v; want %q", text, key, err, want)
		}
	}
	for text, want := range map[string]string{
		" 192.0.2.1:80": "192.0.2.1:80", "[::ffff:192.0.2.1]:80": "192.0.2.1:80", "2001:DB8::1": "[2001:db8::1]:49152", "[2001:db8::1]": "[2001:db8::1]:49152",
		"192.0.2.1:65536": "", "example.com:80": "",
	} {
		if client, err := parseClient(text); (err == nil) != (want != "") || err == nil && fmt.Sprint(client) != want {
			t.Errorf("%q gives %s, %v; want %q", text, client, err, want)
		}
	}
}
