package cli

import (
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

type logFlags struct {
	level, format string
}

func (f *logFlags) addTo(flags *pflag.FlagSet) {
	flags.StringVar(&f.level, "log-level", "info", "least severe messages to log: debug, info, warn or error")
	flags.StringVar(&f.format, "log-format", "text", "format of the log: text or json")
}

// install returns the logger, and makes the libraries use it too.
func (f *logFlags) install(out io.Writer) (*slog.Logger, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(strings.TrimSpace(f.level))); err != nil {
		return nil, fmt.Errorf("--log-level %q is not debug, info, warn or error", f.level)
	}
	options := &slog.HandlerOptions{Level: level}

	var handler slog.Handler
	switch strings.ToLower(strings.TrimSpace(f.format)) {
	case "text":
		handler = slog.NewTextHandler(out, options)
	case "json":
		handler = slog.NewJSONHandler(out, options)
	default:
		return nil, fmt.Errorf("--log-format %q is not text or json", f.format)
	}

	log := slog.New(handler)
	slog.SetDefault(log)
	klog.SetSlogLogger(log)
	ctrllog.SetLogger(logr.FromSlogHandler(handler))
	return log, nil
}
