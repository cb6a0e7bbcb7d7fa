package proto

import (
	"crypto/sha256"
	"fmt"
)

// The texts that signatures cover. Ids and hashes are strings because a signature covers them as
// they were sent, letter case included.

// QueueStatusText is signed for GET /api/v1/queue/status.
func QueueStatusText(id string, timestamp int64) []byte { return stamped("", id, timestamp) }

// PushRegisterText is signed for POST /api/v1/push/register.
func PushRegisterText(id string, timestamp int64, pushToken string) []byte {
	return fmt.Appendf(stamped("", id, timestamp), ":%s", pushToken)
}

// PushUnregisterText is signed for POST /api/v1/push/unregister.
func PushUnregisterText(id string, timestamp int64) []byte { return stamped("", id, timestamp) }

// EntitlementText is signed for POST /api/v1/entitlement.
func EntitlementText(id string, timestamp int64) []byte { return stamped("", id, timestamp) }

// IntegrityChallengeText is signed for POST /api/v1/integrity/challenge.
func IntegrityChallengeText(id string, timestamp int64) []byte {
	return stamped("INTEGRITY_CHALLENGE:", id, timestamp)
}

// IntegrityAttestText is signed for POST /api/v1/integrity/attest.
func IntegrityAttestText(id string, timestamp int64, integrityToken string) []byte {
	return fmt.Appendf(nil, "INTEGRITY_ATTEST:%s:%x:%d", id, sha256.Sum256([]byte(integrityToken)), timestamp)
}

// SocialBudgetText is signed for GET /api/v1/social/budget.
func SocialBudgetText(id string, timestamp int64) []byte {
	return stamped("WILTKEY_SOCIAL_BUDGET:", id, timestamp)
}

// SocialWipeText is signed for POST /api/v1/social/wipe.
func SocialWipeText(id string, timestamp int64) []byte {
	return stamped("WILTKEY_SOCIAL_WIPE:", id, timestamp)
}

// VoucherText is signed by the recipient who gives out a voucher.
func VoucherText(senderKeyHash string, expiry int64) []byte {
	return stamped("", senderKeyHash, expiry)
}

// CertificateText is signed by the relay that attests a client.
func CertificateText(id, clientType string, issuedAt, expiresAt int64) []byte {
	return fmt.Appendf(nil, "WILTKEY_ATTESTATION:%s:%s:%d:%d", id, clientType, issuedAt, expiresAt)
}

func stamped(prefix, id string, seconds int64) []byte {
	return fmt.Appendf(nil, "%s%s:%d", prefix, id, seconds)
}
