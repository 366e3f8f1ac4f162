package model

import (
	"fmt"
	"strings"
)

// MarshalText writes "namespace/name", so that a Key can index a JSON object.
func (k Key) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (k *Key) UnmarshalText(text []byte) error {
	namespace, name, ok := strings.Cut(string(text), "/")
	if !ok {
		return fmt.Errorf("%q is not namespace/name", text)
	}
	*k = Key{namespace, name}
	return nil
}
