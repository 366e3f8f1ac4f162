package controller

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// LivenessSecret holds the key that authenticates the agents to each other.
const LivenessSecret = "fairlead-liveness"

// keepLivenessSecret makes the Secret whenever it is missing, so that no
// manifest has to hold a key. It never changes one that exists.
func keepLivenessSecret(secrets typedcorev1.SecretInterface, log *slog.Logger) manager.RunnableFunc {
	return func(ctx context.Context) error {
		for {
			wait := time.Minute
			if err := ensureLivenessSecret(ctx, secrets); err != nil && ctx.Err() == nil {
				log.Error("cannot make sure that the agents have a key", "secret", LivenessSecret, "error", err)
				wait = 5 * time.Second
			}
			select {
			case <-ctx.Done():
				return nil
			case <-time.After(wait):
			}
		}
	}
}

func ensureLivenessSecret(ctx context.Context, secrets typedcorev1.SecretInterface) error {
	if _, err := secrets.Get(ctx, LivenessSecret, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	var key [32]byte
	_, _ = rand.Read(key[:]) // It never fails.
	_, err := secrets.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: LivenessSecret, Labels: map[string]string{"app.kubernetes.io/name": "fairlead"}},
		// As text, because the agents trim white space from a key.
		Data: map[string][]byte{"key": hex.AppendEncode(nil, key[:])},
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
