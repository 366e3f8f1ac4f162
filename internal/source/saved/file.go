package saved

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"fairlead.dev/fairlead/internal/atomicfile"
	"fairlead.dev/fairlead/internal/model"
)

// version must change when a model field is renamed or changes its meaning, or
// when a new one is unsafe to read as zero. Unknown fields are ignored, so that
// an older agent can read a newer one's file.
const version = 1

// snapshot is the file's content, in JSON.
type snapshot struct {
	Version int
	Saved   time.Time
	Objects *model.Objects
}

func write(path string, objects model.Objects) error {
	data, err := json.Marshal(snapshot{version, time.Now().UTC(), &objects})
	if err != nil {
		return err
	}
	return atomicfile.Write(path, data)
}

func read(path string) (snapshot, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return snapshot{}, err
	}
	return decode(data)
}

func decode(data []byte) (snapshot, error) {
	var s snapshot
	err := json.Unmarshal(data, &s)
	switch {
	case s.Version != version && (s.Version != 0 || err == nil):
		return snapshot{}, fmt.Errorf("its format is version %d, and this agent reads version %d", s.Version, version)
	case err != nil:
		return snapshot{}, err
	case s.Objects == nil || slices.Contains(s.Objects.Pools, nil) || slices.Contains(s.Objects.BGPPeers, nil):
		return snapshot{}, errors.New("it is incomplete")
	}
	return s, nil
}
