//go:build linux || windows

package cli

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// stateMark is a file that says that its directory holds nothing but an agent's state.
const stateMark = ".fairlead"

// makeStateDir makes the directory, and marks it if it is empty.
func makeStateDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if entries, err := os.ReadDir(dir); err != nil || len(entries) > 0 {
		return err
	}
	return os.WriteFile(filepath.Join(dir, stateMark), nil, 0o600)
}

// removeStateDir removes a marked directory, and reports whether it left one that is not.
func removeStateDir(dir string) (left bool, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if _, unmarked := os.Stat(filepath.Join(dir, stateMark)); err != nil || unmarked != nil {
		return len(entries) > 0, err
	}
	for _, entry := range entries {
		err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
	}
	_ = os.Remove(dir) // in a pod it is a mount point, and stays
	return false, err
}
