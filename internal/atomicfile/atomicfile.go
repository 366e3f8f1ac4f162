// Package atomicfile writes files that a crash leaves either old or new.
package atomicfile

import (
	"bufio"
	"errors"
	"os"
	"path/filepath"
)

// Write replaces the file at path, which only its owner can then read, and makes
// its directory if need be. A path must have only one writer.
func Write(path string, data []byte) error {
	return Stream(path, func(w *bufio.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// Stream is Write for content that is not in memory all at once. fill need not
// check its writes, since the writer keeps the first error.
func Stream(path string, fill func(*bufio.Writer) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	// The name is fixed, so that crashes leave at most one such file.
	draft := path + ".new"
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	writer := bufio.NewWriterSize(file, 64<<10)
	if err = errors.Join(fill(writer), writer.Flush(), file.Sync(), file.Close()); err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		_ = os.Remove(draft)
	}
	return err
}
