package client

import (
	"fmt"
	"time"

	"wiltkey-relay/proto"
)

const (
	// loginStep is how long Login waits for each of the relay's answers.
	loginStep = 30 * time.Second
	// maxDifficulty already takes minutes, and a relay waits for one.
	maxDifficulty = 8
)

// Login walks the gate: the signature and, where the relay asks, proof of work and the puzzle. It
// keeps a new device token in who, and the AUTH_OK in c.Welcome. A refusal is a *RejectedError or
// an *UnexpectedError.
func (c *Conn) Login(who *Identity) error {
	for {
		got, err := c.Next(loginStep)
		if err != nil {
			return err
		}
		var reply map[string]any
		switch got.Type {
		case "CHALLENGE":
			reply = map[string]any{
				"type": "AUTH", "pubkey": who.Pubkey(), "signature": who.Sign([]byte(got.Challenge + who.Token)),
				"client_caps": []string{proto.PuzzleCapability},
			}
			if who.Token != "" {
				reply["device_token"] = who.Token
			}
		case "TOKEN_CHALLENGE":
			if got.Difficulty > maxDifficulty {
				return fmt.Errorf("the relay asks for work of difficulty %d; the most this client does is %d", got.Difficulty, maxDifficulty)
			}
			reply = map[string]any{"type": "AUTH_TOKEN_ISSUE", "pow_nonce": SolveWork(got.Challenge, who.Pubkey(), got.Difficulty)}
		case "AUTH_CHALLENGE_REQUIRED":
			reply = map[string]any{"type": "AUTH_CHALLENGE_SOLUTION", "challenge_id": got.ChallengeID, "answer": proto.PuzzleAnswer([]byte(got.Seed))}
		case "AUTH_OK":
			if got.DeviceToken != "" {
				who.Token = got.DeviceToken
			}
			c.Welcome = got
			return nil
		case "AUTH_REJECTED":
			return &RejectedError{proto.Rejection(got.Message)}
		default:
			return &UnexpectedError{got}
		}
		if err := c.SendJSON(reply); err != nil {
			return err
		}
	}
}
